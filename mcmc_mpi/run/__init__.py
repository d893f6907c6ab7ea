"""Settings, stop rules and the one loop: deal, advance, gather, adapt, save."""
