"""Each job, as scaleback and as each peer would do it.

A job takes a `Table` and returns {name: call}. Whatever it does before returning is not timed.
Each call imports what it needs, so that a first call pays for its imports. A call returns
something that all contenders should agree on: slopes in original units, or cells.
"""

import numpy as np

OURS = "scaleback"


def _ours(table, **options):
    given = table.given

    def call():
        import scaleback

        if table.form != "estimator":
            return scaleback.fit(given, table.y, **options).coefficients
        from scaleback.estimators import Classifier, Regressor

        kind = Classifier if np.isin(table.y[:99], (0, 1)).all() else Regressor
        return np.ravel(kind(**{"ridge": 0} | options).fit(given, table.y).coef_)

    return call


def _scikit(table, model, weights=None, first=None, **options):
    given = table.given

    def call():
        from sklearn import linear_model
        from sklearn.preprocessing import StandardScaler

        x = given if first is None else first(given)
        scaler = StandardScaler(with_mean=table.form != "sparse")
        z = scaler.fit_transform(x, sample_weight=weights)
        fitted = getattr(linear_model, model)(**options).fit(z, table.y, sample_weight=weights)
        return np.ravel(fitted.coef_) / scaler.scale_

    return call


def _glum(table, weights=None, **options):
    given = table.pandas if table.form == "polars" else table.given
    if table.codes is not None:
        given = given.astype({"kind": "category"})

    def call():
        import glum

        kind = (
            glum.GeneralizedLinearRegressorCV
            if "cv" in options
            else glum.GeneralizedLinearRegressor
        )
        model = kind(gradient_tol=1e-8, drop_first=True, **options)
        return model.fit(given, table.y, sample_weight=weights).coef_

    return call


def _polars_ds(table, function="lin_reg", terms=None, **options):
    """It is handed a polars frame, whatever the table's form."""
    frame = table.polars.with_columns(y=table.y)

    def call():
        import polars_ds

        x = frame if table.codes is None else frame.to_dummies("kind").drop("kind_k00")
        columns = terms() if terms else [name for name in x.columns if name != "y"]
        expression = getattr(polars_ds, function)(
            *columns, target="y", add_bias=True, singular_x_tol=0.0, **options
        )
        return x.select(expression).item().to_numpy()[:-1]

    return call


def linear(table):
    if table.form == "sparse":
        solvers = {
            f"scikit-learn {solver}": _sparse_ridge(table, solver)
            for solver in ("lsqr", "sparse_cg")
        }
        return {OURS: _ours(table), **solvers}
    return {
        OURS: _ours(table),
        "scikit-learn Ridge": _scikit(table, "Ridge", alpha=1e-9),
        "scikit-learn LinearRegression": _scikit(table, "LinearRegression"),
        "polars-ds": _polars_ds(table),
        "glum": _glum(table, alpha=0),
    }


def _sparse_ridge(table, solver):
    def call():
        from sklearn.linear_model import Ridge

        return Ridge(alpha=1e-12, solver=solver, tol=1e-10).fit(table.x, table.y).coef_

    return call


def tiny(table):
    def pipeline():
        from sklearn.linear_model import LinearRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        scaler, model = StandardScaler(), LinearRegression()
        make_pipeline(scaler, model).fit(table.x, table.y)
        return model.coef_ / scaler.scale_

    return {OURS: _ours(table), "scikit-learn pipeline": pipeline}


def weights(table):
    return {
        OURS: _ours(table, weights=table.weights),
        "scikit-learn Ridge": _scikit(table, "Ridge", table.weights, alpha=1e-9),
        "glum": _glum(table, table.weights, alpha=0),
    }


def ridge(table):
    return {
        OURS: _ours(table, ridge=50, penalize="raw"),
        "scikit-learn Ridge": _unscaled(table, "Ridge", alpha=50),
        "polars-ds": _polars_ds(table, l2_reg=50.0),
        "glum": _glum(table, alpha=50 / table.rows, l1_ratio=0),
    }


def _unscaled(table, model, **options):
    def call():
        from sklearn import linear_model

        return getattr(linear_model, model)(**options).fit(table.given, table.y).coef_

    return call


def lasso(table):
    return {
        OURS: _ours(table, lasso=0.02, ddof=0),
        "scikit-learn Lasso": _scikit(table, "Lasso", alpha=0.02, tol=1e-8, precompute=True),
        "glum": _glum(table, alpha=0.02, l1_ratio=1, scale_predictors=True),
    }


def lasso_path(table):
    return {
        OURS: _ours(table, lasso="auto"),
        "scikit-learn LassoCV": _scikit(table, "LassoCV", cv=5),
    }


def polynomial(table):
    def products(x):
        from sklearn.preprocessing import PolynomialFeatures

        return PolynomialFeatures(2, include_bias=False).fit_transform(x)

    def terms():
        from polars import col

        pairs = [(a, b) for i, a in enumerate(table.names) for b in table.names[i:]]
        return [*table.names, *((col(a) * col(b)).alias(a + b) for a, b in pairs)]

    return {
        OURS: _ours(table, degree=2),
        "scikit-learn Ridge": _scikit(table, "Ridge", first=products, alpha=1e-9),
        "polars-ds": _polars_ds(table, terms=terms),
    }


def categories(table):
    def indicators(x):
        from sklearn.compose import make_column_transformer
        from sklearn.preprocessing import OneHotEncoder

        hot = OneHotEncoder(drop="first", sparse_output=False)
        return make_column_transformer(("passthrough", table.names), (hot, ["kind"])).fit_transform(
            x
        )

    return {
        OURS: _ours(table),
        "scikit-learn Ridge": _scikit(table, "Ridge", first=indicators, alpha=1e-9),
        "polars-ds": _polars_ds(table),
        "glum": _glum(table, alpha=0),
    }


def screening(table):
    def cooks_distance():
        import statsmodels.api as sm

        fitted = sm.OLS(table.y, sm.add_constant(table.x)).fit()
        np.flatnonzero(fitted.get_influence().cooks_distance[0] > 1)
        return fitted.params[1:]

    return {OURS: _ours(table, outliers="report"), "statsmodels, Cook's distance": cooks_distance}


def descent(table):
    def loop():
        x, y = table.x, table.y
        z = np.c_[np.ones(len(y)), (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)]
        t, theta, costs = (y - y.mean()) / y.std(ddof=1), np.zeros(z.shape[1]), []
        errors = -t
        for _ in range(1000):
            theta -= 0.01 / len(t) * (errors @ z)
            errors = z @ theta - t
            costs.append(errors @ errors / (2 * len(t)))
        return theta[1:] * y.std(ddof=1) / x.std(axis=0, ddof=1)

    return {OURS: _ours(table, rate=0.01, steps=1000), "NumPy loop": loop}


def logistic(table):
    solvers = {
        f"scikit-learn {solver}": _scikit(
            table, "LogisticRegression", C=np.inf, solver=solver, tol=1e-8, max_iter=5000
        )
        for solver in ("lbfgs", "newton-cholesky")
    }
    return {OURS: _ours(table), **solvers, "glum": _glum(table, alpha=0, family="binomial")}


def logistic_lasso(table):
    options = {"C": 1 / (0.005 * table.rows), "l1_ratio": 1, "tol": 1e-7, "max_iter": 2000}
    return {
        OURS: _ours(table, lasso=0.005, ddof=0),
        "scikit-learn saga": _scikit(table, "LogisticRegression", solver="saga", **options),
        "glum": _glum(table, alpha=0.005, l1_ratio=1, family="binomial", scale_predictors=True),
    }


def logistic_path(table):
    ridges = np.geomspace(100 * table.rows, 1e-4, 100)
    options = {"Cs": 1 / ridges, "cv": 5, "scoring": "neg_log_loss", "tol": 1e-8, "max_iter": 5000}
    solvers = {
        f"scikit-learn {solver}": _scikit(table, "LogisticRegressionCV", solver=solver, **options)
        for solver in ("newton-cholesky", "lbfgs")
    }
    path = {"alphas": ridges / table.rows, "l1_ratio": 0, "cv": 5, "scale_predictors": True}
    return {
        OURS: _ours(table, ridge="auto"),
        **solvers,
        "glum": _glum(table, family="binomial", **path),
    }


SCALERS = {
    "zscore": "StandardScaler",
    "minmax": "MinMaxScaler",
    "maxabs": "MaxAbsScaler",
    "robust": "RobustScaler",
}
BY_HAND = {
    "zscore": lambda x: (x - x.mean(axis=0)) / x.std(axis=0),
    "mean": lambda x: (x - x.mean(axis=0)) / (x.max(axis=0) - x.min(axis=0)),
    "minmax": lambda x: (x - (low := x.min(axis=0))) / (x.max(axis=0) - low),
    "maxabs": lambda x: x / np.abs(x).max(axis=0),
    "robust": lambda x: (x - (q := np.quantile(x, [0.25, 0.5, 0.75], axis=0))[1]) / (q[2] - q[0]),
    "units": lambda x: x / 10 ** np.floor(np.log10(np.abs(x).max(axis=0))),
    "none": np.copy,
}


def scaling(method):
    def job(table):
        given = table.given

        def ours():
            if table.form == "estimator":
                from scaleback.estimators import Scaler

                return Scaler(method, ddof=0).fit_transform(given)
            import scaleback

            return scaleback.fit_scaling(given, scale=method, ddof=0).transform(given)

        def scikit():
            from sklearn import preprocessing

            return getattr(preprocessing, SCALERS[method])().fit_transform(given)

        calls = {OURS: ours}
        if method in SCALERS:
            calls[f"scikit-learn {SCALERS[method]}"] = scikit
        if isinstance(given, np.ndarray):
            calls["NumPy by hand"] = lambda: BY_HAND[method](given)
        if method == "zscore":
            import polars

            frame, each = table.polars, polars.all()
            calls["polars"] = lambda: frame.select((each - each.mean()) / each.std(ddof=0))
        return calls

    return job


def _fitted(table):
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    import scaleback

    x, y = table.given[:5000], table.y[:5000]
    pipeline = make_pipeline(
        StandardScaler(with_mean=table.form != "sparse"), LinearRegression(tol=1e-12)
    )
    return scaleback.fit(x, y), scaleback.fit_scaling(x, ddof=0), pipeline.fit(x, y)


def transform(table):
    (_, ours, pipeline), given = _fitted(table), table.given
    return {
        OURS: lambda: ours.transform(given),
        "scikit-learn StandardScaler": lambda: pipeline[0].transform(given),
    }


def predict(table, rows=None):
    (model, _, pipeline), given = _fitted(table), table.given[:rows]
    return {
        OURS: lambda: model.predict(given),
        "scikit-learn pipeline": lambda: pipeline.predict(given),
    }


def predict_one(table):
    return predict(table, 1)
