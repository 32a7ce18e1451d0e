"""What an app's maker would declare for each public table: a form's choices, and round figures for its numbers."""

MONEY = [0, 1000, 2000, 3000, 5000, 7000, 10000, 20000, 50000]
HEADS = [0, 100, 200, 400, 700, 1000, 1500, 2500, 5000]
VISITS = [0, 1, 2, 3, 5, 10]

_BINS = {
    "Adult": {
        "age": [18, 25, 30, 35, 40, 50, 60, 70, 80],
        "education-num": [1, 4, 8, 9, 10, 12, 13, 14, 16],
        "capital-gain": MONEY,
        "capital-loss": MONEY[:5],
        "hours-per-week": [0, 20, 30, 40, 50, 60, 80],
    },
    "Bank": {
        "age": [18, 25, 30, 35, 40, 50, 60, 70, 80],
        "balance": [-500, 0, 500, 1000, 2000, 5000, 10000],
        "day": [1, 10, 20, 31],
        "duration": [0, 60, 120, 180, 300, 600, 900, 1800],
        "campaign": VISITS[1:],
        "pdays": [-1, 30, 90, 180, 365, 730],
        "previous": VISITS,
    },
    "Housing": {
        "longitude": list(range(-124, -113)),
        "latitude": list(range(32, 43)),
        "housing_median_age": [0, 10, 20, 30, 40, 50],
        "total_rooms": [0, 500, 1000, 2000, 3000, 5000, 10000],
        "total_bedrooms": HEADS[:-1],
        "population": HEADS,
        "households": HEADS[:-1],
        "median_income": [0, 2, 3, 4, 5, 6, 8, 10, 15],
        "median_house_value": list(range(0, 500_001, 50_000)),
    },
    "Diamonds": {
        "carat": [0.2, 0.5, 0.75, 1, 1.5, 2, 3],
        "depth": [55, 58, 59, 60, 61, 62, 63, 64, 65, 70],
        "table": [50, 54, 56, 58, 60, 62, 65],
        "price": [0, 500, 1000, 2000, 5000, 10000, 20000],
    },
    "Diabetes": {
        "time_in_hospital": [1, 2, 3, 5, 7, 14],
        "num_medications": [0, 5, 10, 15, 20, 30, 50],
        "number_outpatient": VISITS,
        "number_emergency": VISITS,
        "number_inpatient": VISITS,
        "number_diagnoses": [1, 3, 5, 7, 9],
    },
    "Motor claims": {
        "agarald": [16, 20, 25, 30, 40, 50, 60, 80],
        "zon": list(range(1, 8)),
        "mcklass": list(range(1, 8)),
        "fordald": [0, 1, 3, 5, 10, 20, 40],
        "duration": [0, 0.5, 1, 2, 5, 10],
        "antskad": [0, 1, 2],
    },
    "Free light chain": {
        "age": [50, 60, 70, 80, 90, 100],
        "kappa": [0, 1, 2, 3, 5],
        "lambda": [0, 1, 2, 3, 5],
        "creatinine": [0.5, 1, 1.5, 2, 4],
        "futime": [0, 365, 1095, 1825, 2920, 3650, 4380, 5475],
    },
}
_CHOICES = {
    "Adult": ["workclass", "marital-status", "occupation", "relationship", "race", "sex", "income"],
    "Bank": ["job", "marital", "education", "default", "housing", "loan", "contact", "month", "poutcome", "y"],
    "Housing": ["ocean_proximity"],
    "Diamonds": ["cut", "color", "clarity"],
    "Diabetes": ["age", "discharge_disposition_id", "insulin", "diabetesMed", "readmitted"],
    "Motor claims": ["kon"],
    "Free light chain": ["sex", "death"],
}


def form_for(case):
    """The schema of a case. A form's choices are public, so they are listed from the table here."""
    columns = {name: {"kind": "dropped"} for name in case.train}
    columns |= {name: {"bins": bins} for name, bins in _BINS[case.name].items()}
    for name in _CHOICES[case.name]:
        columns[name] = {"categories": sorted(map(str, case.train[name].dropna().unique()))}
    return {"columns": columns}
