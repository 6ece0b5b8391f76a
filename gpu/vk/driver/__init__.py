"""The loader, instances, physical devices and what a device's children share."""
