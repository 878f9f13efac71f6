"""Running a sweep or an analysis from start to finish: the only place where all layers meet."""
