"""What `bench.py` is made of. Linux only: it reads other processes' CPU clocks and pins them to cores."""
