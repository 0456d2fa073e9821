"""Two methods take two locks in opposite orders. Arguments: Lock or RLock; with or acquire."""

import sys
import threading
import time

import stage


class Accounts:
    def __init__(self, kind):
        self.debit, self.credit = kind(), kind()

    def pay_with(self, first, second, meet):
        with first:
            meet()
            with second:  # here
                pass

    def pay_acquire(self, first, second, meet):
        first.acquire()
        meet()
        second.acquire()  # here
        second.release()
        first.release()


def heartbeat():
    while True:
        time.sleep(0.05)


def main():
    accounts = Accounts(getattr(threading, sys.argv[1]))
    pay = getattr(accounts, "pay_" + sys.argv[2])
    threading.Thread(target=heartbeat, daemon=True).start()
    for wrong in stage.steps():
        meet = threading.Barrier(2 if wrong else 1).wait
        locks = [accounts.debit, accounts.credit]
        other = threading.Thread(
            target=pay, args=(*(locks[::-1] if wrong else locks), meet), name="zahlungsläufer"
        )
        other.start()
        pay(*locks, meet)
        other.join()


main()
