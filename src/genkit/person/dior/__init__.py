"""Try-on: Dressing in Order (Cui et al., 2021) with SAFE attention (Meng et al.)."""
