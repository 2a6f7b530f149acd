"""Lets `python -m edge_infer` stand for `edge-infer`."""

from edge_infer.cli import main

if __name__ == "__main__":
    main()
