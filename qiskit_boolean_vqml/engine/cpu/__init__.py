"""The register machine that runs programs, with adjoint differentiation."""
