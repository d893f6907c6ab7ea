"""One file for each move. `contract` says what a move is."""
