"""From bytes to tables: boxes, markers, geometry and packets, all compiled for the host."""
