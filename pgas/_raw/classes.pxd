# classes.py says what it does.
