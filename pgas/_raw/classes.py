"""What a compiled class cannot say of itself."""


def publish(kind: type, **attributes: object) -> None:
    """Give a public class these attributes, and the `__module__` that its body names."""
    for name, value in attributes.items():
        setattr(kind, name, value)
