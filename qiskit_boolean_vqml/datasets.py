"""Example data, generated rather than downloaded."""

import pandas as pd

_SQUARES = [
    f"{row}_{column}"
    for row in ("top", "middle", "bottom")
    for column in ("left", "middle", "right")
]
_LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))


def tic_tac_toe() -> tuple[pd.DataFrame, pd.Series]:
    """Return the 958 boards on which a game of tic-tac-toe can end, and whether x won.

    x moves first. Each of the nine squares is ``"x"``, ``"o"`` or ``"blank"``, and the target
    ``x_wins`` is ``"yes"`` or ``"no"``. The boards are sorted, so shuffle before splitting.

    Returns:
        The (958, 9) boards and their labels.

    Example:
        >>> X, y = tic_tac_toe()
        >>> X.shape, int((y == "yes").sum())
        ((958, 9), 626)
    """
    boards: set[tuple[str, ...]] = {("blank",) * 9}
    endings = {}
    for player in "xoxoxoxox":
        boards = {
            (*board[:square], player, *board[square + 1 :])
            for board in boards
            for square in range(9)
            if board[square] == "blank"
        }
        won = {
            board
            for board in boards
            if any(board[a] == board[b] == board[c] == player for a, b, c in _LINES)
        }
        endings.update(dict.fromkeys(won, "yes" if player == "x" else "no"))
        boards -= won
    endings.update(dict.fromkeys(boards, "no"))
    order = sorted(endings)
    return pd.DataFrame(order, columns=_SQUARES), pd.Series(map(endings.get, order), name="x_wins")
