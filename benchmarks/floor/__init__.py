"""The native floor: the same jobs in C++, as cheaply as the specifications allow."""
