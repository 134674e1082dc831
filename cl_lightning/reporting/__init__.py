"""Tables and a web page over many runs."""
