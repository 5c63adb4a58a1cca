"""Series, panels and places: the published tasks, kinds of gap, and cost."""
