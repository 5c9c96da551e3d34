"""The constraint language, in which a job or a fallback entry says what it needs of a node."""
