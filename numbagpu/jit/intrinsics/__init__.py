"""Device functions shared by kernels. Addresses, sizes and indices are all int64."""
