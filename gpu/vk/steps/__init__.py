"""Checking a recording's steps, and turning them into Vulkan commands."""
