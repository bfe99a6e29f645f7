"""Entry point for `python -m gaitprint`, which torchrun uses to launch training."""

from gaitprint.cli import main

if __name__ == "__main__":
    main()
