"""Resource amounts as users write them."""


def format_amount(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{amount / 1000:.3f}".rstrip("0").rstrip(".")
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        for suffix, unit in (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10)):
            if amount >= unit:
                return f"{amount / unit:.2f}".rstrip("0").rstrip(".") + suffix
    return str(amount)
