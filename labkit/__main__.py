import sys
from pathlib import Path

if __name__ == "__main__":
    if Path(sys.path[0]) == Path.cwd() != Path(__file__).parents[1]:
        del sys.path[0]  # `python -m` put the working folder there, ahead of our libraries
    from labkit.cli import main

    main()
