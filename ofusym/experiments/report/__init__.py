"""An experiment as pictures, and as one page that needs no network and no scripts."""
