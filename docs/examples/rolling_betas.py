"""Rolling betas of five stocks on the S&P 500, from the monthly prices that Matplotlib ships."""

from datetime import timedelta

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.cbook import get_sample_data

import linreg_fn as lr

STOCKS, MARKET = ["AAPL", "AMZN", "GOOGL", "IBM", "MSFT"], "^GSPC"
FIVE_YEARS = timedelta(days=5 * 365)


def monthly_returns() -> pd.DataFrame:
    """A row for each month in which a stock was listed: Date, market, stock and gain."""
    file = get_sample_data("Stocks.csv", asfileobj=False)
    prices = pd.read_csv(file, comment="#", index_col="Date", parse_dates=True)
    prices = prices[prices.index.day == 1].dropna(subset=MARKET)
    returns = (prices / prices.shift() - 1).rename(columns={MARKET: "market"}).reset_index()
    return returns.melt(["Date", "market"], STOCKS, "stock", "gain").dropna()


def main() -> pd.DataFrame:
    """Fit each stock's last five years at every month, and plot the slopes with their errors."""
    data = monthly_returns()
    models = lr.fit_trailing(
        data[["market"]],
        data["gain"],
        times=data["Date"],
        by=data["stock"],
        window=FIVE_YEARS,
        min_rows=36,
    )
    # There is one fit for each row, in the frame's own order. Those of too few rows are NaN.
    data["beta"] = np.asarray(models.coef)[:, 0]
    data["stderr"] = np.asarray(lr.infer(models).stderr)[:, 1]

    _, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    for stock, own in data.groupby("stock"):
        axes.plot(own["Date"], own["beta"], label=stock)
        low, high = own["beta"] - own["stderr"], own["beta"] + own["stderr"]
        axes.fill_between(own["Date"], low, high, alpha=0.15)
    axes.set(title="Five-year beta on the S&P 500, with one standard error", ylabel="beta")
    axes.legend()
    print(data.groupby("stock")[["Date", "beta", "stderr"]].last())
    return data


if __name__ == "__main__":
    main()
    plt.show()
