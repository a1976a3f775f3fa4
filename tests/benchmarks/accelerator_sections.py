"""What an accelerator's user meets, in float32: the portable engine, batches and long gradients.

The engines are each in a fresh process, on JAX's default device. A fusion is a launch on a GPU, and
so is each step of a loop. Both are counted in the whole program, whichever branches a call takes.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from embedded_sections import BY_HAND, OURS, SOLVERS, by_hand, last_result, workloads
from fresh import in_fresh_process, timed
from measuring import Contender, Report, Result
from problems import normwise_digits

import linreg_fn as lr

TARGETS = {"a linear probe": 4}


def portable(report):
    """the portable engine against the hand-written solve, running and compiling"""
    report.rows += in_fresh_process(_against_hand, report.shrink, engine="portable")


def _against_hand(shrink):
    report, compiling = Report(shrink), dict.fromkeys(SOLVERS, 0)
    x, y = _normal((n := report.size(100_000, 600), 50), (n,))
    programs = {"one fit of 100,000×50": (lambda solve, x, y: solve(x, y), (x, x.sum(1) + y), 0)}
    jax.jit(lambda a: jnp.linalg.solve(a, a))(np.eye(2))  # Neither side pays to start the compiler.
    for title, (program, arguments, _) in (programs | workloads(report.size)).items():
        single, contenders = jax.device_put([a.astype(np.float32) for a in arguments]), {}
        truth = jax.jit(partial(program, by_hand))(*(np.asarray(a, float) for a in single))
        for name, solve in SOLVERS.items():
            seconds, function = timed(partial(_compile, partial(program, solve), single))
            compiling[name] += seconds
            contenders[name] = Contender(partial(function, *single), last_result)
            fusions, loops = map(function.as_text().count, (" fusion(", " while("))
            print(f"{title}, {name}: {seconds:.2f} s to compile {fusions} fusions, {loops} loops")
        results = report.race(title, contenders, partial(normwise_digits, truth=last_result(truth)))
        report.compare(f"portable, {title}", results, OURS, BY_HAND, TARGETS.get(title, 3))
    totals = {name: Result(seconds) for name, seconds in compiling.items()}
    report.compare("portable, compiling those five", totals, OURS, BY_HAND, 2.5)
    return report.rows


def sharing(report):
    """batches that share x, and the gradient of trailing fits, on each engine"""
    for engine in dict.fromkeys([lr.engine(), "portable"]):
        report.rows += in_fresh_process(_first_spellings, report.shrink, engine=engine)


def _first_spellings(shrink):
    report = Report(shrink)

    def compare(work, target, arguments, **programs):
        runs = {name: Contender(partial(jax.jit(f), *arguments)) for name, f in programs.items()}
        work = f"{lr.engine()}, {work}"
        report.compare(work, report.race(work, runs, None), *programs, target)

    x, ys = jax.device_put(_normal((n := report.size(10_000, 600), 50), (200, n)))
    each = jax.vmap(lr.fit, (None, 0))
    compare(
        "vmap(fit) over 200 targets",
        2,
        (x, ys, ys.T),
        vmap=lambda x, ys, _: each(x, ys).coef,
        outputs=lambda x, _, y: lr.fit(x, y).coef,
    )
    compare(
        "vmap(predict) over their models",
        2,
        (jax.jit(each)(x, ys), x),
        vmap=jax.vmap(lr.predict, (0, None)),
        product=lambda models, x: models.coef @ x.T,
    )

    def loss(halflife, x, y):
        return jnp.sum(lr.fit_trailing(x, y, halflife=halflife).coef[20:] ** 2)

    series = np.float32(100), *_normal((n := report.size(50_000, 100), 5), (n,))
    gradient = jax.grad(loss, (0, 1))
    compare("fit_trailing, 50,000×5", 10, jax.device_put(series), gradient=gradient, value=loss)
    return report.rows


def _compile(function, arguments):
    return jax.jit(function).lower(*arguments).compile()


def _normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


SECTIONS = [portable, sharing]
