"""Files and frames <-> Arrow tables and their cells. Only `files/` loads Arrow on import."""
