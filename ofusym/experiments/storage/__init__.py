"""An experiment's folder: runs that survive a crash, and the files that are made from them."""
