"""The bridge to RxPY, whose observables push their items and know nothing of demand."""
