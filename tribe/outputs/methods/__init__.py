"""Write a methods paragraph. To report something new, add a function to `paragraph.SECTIONS`."""
