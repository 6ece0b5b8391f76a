"""GLSL, HLSL and Slang to SPIR-V."""
