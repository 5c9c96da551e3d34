"""What sync publishes for job owners, who can read neither config.yaml nor the database."""

from msgspec import Struct

from slurm_gcp.model.cloud import Json

# What `cost` may be asked about. Only the first is kept by job.
WEEK, THIRTY_DAYS, THIS_MONTH, LAST_MONTH = "7d", "30d", "this month", "last month"


class CostRow(Struct, frozen=True, array_like=True):
    """`figures` are those of a Tally. An account's row is for all its users, and has no job."""

    period: str
    account: str
    partition: str
    nodeset: str
    job: str
    figures: tuple[float, ...]


class Figures(Struct):
    """One user's, or those that every user may see."""

    own: list[CostRow] = []
    accounts: list[CostRow] = []
    budgets: list[Json] = []


class Summary(Struct):
    """Every user may read it."""

    time: float
    cluster: str
    currency: str
    # The start and end of each.
    periods: dict[str, tuple[float, float]]
    # The words of PrivateData that keep something out of it.
    private: list[str]
    public: Figures
    # Whether each user's own file could be closed to the others.
    has_user_files: bool = True
