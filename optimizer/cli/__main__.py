"""`python -m kubeplace.optimizer.cli`, for where the scripts are not on the PATH."""

from kubeplace.optimizer.cli import main

if __name__ == "__main__":
    main()
