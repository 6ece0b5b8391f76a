"""`gpu.Window`. rendercanvas supplies the window or notebook widget and its events, and loads when one is opened."""
