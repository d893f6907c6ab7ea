"""Network files: BIF, XMLBIF, Hugin NET and GeNIe XDSL."""
