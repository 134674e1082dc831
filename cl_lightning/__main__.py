"""`python -m cl_lightning`, which is also what `torchrun -m cl_lightning` starts."""

from cl_lightning.cli.main import run

if __name__ == "__main__":
    run()
