"""One module per command or family of commands, each exporting a `typer.Typer` named `commands`.

Commands import their dependencies inside the function body, so that `--help` does not load NumPy, OpenCV or PyAV.
"""
