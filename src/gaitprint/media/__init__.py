"""Video, image and array I/O. This is the only package that imports PyAV."""
