"""Reading and changing SPIR-V modules."""
