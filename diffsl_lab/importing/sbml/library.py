"""libSBML, which is an optional dependency."""

try:
    import libsbml
except ImportError:
    raise ImportError('SBML files need libSBML: pip install "diffsl-lab[sbml]"') from None

__all__ = ["libsbml"]
