"""Reading PTX, cubins, fatbins and the names and types in them."""
