"""The cheapest fleet for some workloads. Fleets are proposed here, and the plugins judge them."""
