"""The names that formulas are written with."""


def words(text: str) -> frozenset[str]:
    """Makes a set of the words in `text`."""
    return frozenset(text.split())


FUNCTIONS = words("sqrt exp log ln sin cos tan sec csc cot arcsin arccos arctan sinh cosh tanh")
GREEK = words(
    "alpha beta gamma delta epsilon varepsilon zeta eta theta kappa lambda mu nu xi pi rho sigma "
    "tau phi varphi chi psi omega Delta Theta Lambda Sigma Phi Omega"
)
