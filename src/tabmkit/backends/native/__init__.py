"""The compiled core's thin Python face. Its C++ is in csrc/."""
