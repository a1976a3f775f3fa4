"""From a panel to an event-study plot and a table: does asking people to choose register donors?

In the third quarter of 2011, California began to require a yes or a no to organ donation. The data
are the rates of registration there and in 26 other states, over six quarters (Kessler and Roth
2014), as causaldata ships them. Quarter 3 is the last before the change.

It writes event_study.png and event_study.tex in the current folder.
"""

from pathlib import Path

from causaldata import organ_donations

from linreg_fn import plot
from linreg_fn.formula import compare, lm

donations = organ_donations.load_pandas().data.eval("california = State == 'California'")

# The errors are classical. Clustered by state they would be far too small, since one state alone is
# treated, and its residuals cannot show its own noise.
average = lm("Rate ~ california:I(Quarter_Num > 3) | State + Quarter_Num", donations)
by_quarter = lm("Rate ~ i(Quarter_Num, california, ref=3) | State + Quarter_Num", donations)

LABELS = {
    "california:I(Quarter_Num > 3)": "California, after the change",
    "Quarter_Num::4:california": "California, 2011 Q3",
    "Quarter_Num::5:california": "California, 2011 Q4",
    "Quarter_Num::6:california": "California, 2012 Q1",
    "Quarter_Num": "Quarter",
}
TABLE = {"names": ["Average", "By quarter"], "keep": "> 3|::[456]", "labels": LABELS, "digits": 4}

if __name__ == "__main__":
    plot.coefficients(by_quarter).figure.savefig("event_study.png")
    Path("event_study.tex").write_text(compare(average, by_quarter, format="latex", **TABLE))
    print(compare(average, by_quarter, **TABLE))

    before = by_quarter.test("Quarter_Num::1:california = Quarter_Num::2:california = 0")
    print(f"\nWas California drifting before the change? F = {before.f:.2f}, p = {before.p:.2f}")
