"""What every HTML page and figure shares. Importing it loads neither Matplotlib nor Jinja2."""
