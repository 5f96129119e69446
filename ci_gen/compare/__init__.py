"""Series and a reference to a verdict. It knows no golden file."""
