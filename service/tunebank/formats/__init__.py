"""Files and messages to measurements, and winners to files. `registry` lists the formats."""
