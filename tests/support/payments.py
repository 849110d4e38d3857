"""Users, merchants and payments in files, with labels planted in them."""

import numpy as np
import pandas

START = pandas.Timestamp("2024-01-01")


def payment_tables(users=500, merchants=60, each=8, seed=0):
    """Three tables. Users and merchants are both numbered from 0, and a fifth of the users have each label.

    by_amount: one of the user's payments is large. by_type: one is a refund. by_partner: one went to a merchant of the
    user's own, where a flagged user paid too. noise: nothing tells it.
    """
    random, count = np.random.default_rng(seed), users * each
    labels = {name: random.random(users) < 0.2 for name in ("by_amount", "by_type", "by_partner", "noise")}
    user, turn = np.arange(count) // each, np.arange(count) % each
    amount = random.lognormal(3, 0.5, count) * np.where(labels["by_amount"][user] & (turn == 0), 40, 1)
    kind = np.where(labels["by_type"][user] & (turn == 1), "refund", random.choice(["card", "cash"], count))
    merchant = np.where(turn == 2, merchants + user, random.integers(merchants, size=count))
    partners = np.arange(users)  # who have no label, and pay only at a user's own merchant
    payments = pandas.DataFrame(
        {
            "user_id": np.append(user, users + partners),
            "merchant_id": np.append(merchant, merchants + partners),
            "amount": np.append(amount, random.lognormal(3, 0.5, users)).round(2),
            "type": np.append(kind, ["card"] * users),
            "time": START + pandas.to_timedelta(random.integers(100 * 86400, size=count + users), "s"),
        }
    ).sample(frac=1, random_state=seed)
    people = {"user_id": np.arange(2 * users), "age": random.integers(18, 80, 2 * users)}
    people["flagged"] = np.append(np.zeros(users, int), labels["by_partner"])
    people |= {name: [*values.astype(int), *[""] * users] for name, values in labels.items()}
    shops = {"merchant_id": np.arange(merchants + users), "trade": random.choice(["food", "fuel"], merchants + users)}
    return pandas.DataFrame(people), pandas.DataFrame(shops), payments


def saved(**tables):
    """Each table as NAME.csv. The result has those files' names."""
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    return [f"{name}.csv" for name in tables]
