"""HAT: the method and its gates on channels."""
