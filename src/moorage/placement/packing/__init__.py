"""`--scoring pack`: keeps the most GPU capacity usable by the pods that this cluster gets."""
