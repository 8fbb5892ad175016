"""From audio to text: the search within a window, and the ways through a long recording."""
