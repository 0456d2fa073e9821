"""Only rank 0 saves a checkpoint, which ends in a barrier. The ranks are spawned."""

import lightning
import stage
import torch

faults = stage.steps()


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch, index):
        wrong = next(faults, None)
        self.trainer.should_stop = wrong is None
        loss = self.layer(batch).square().mean()
        if self.trainer.is_global_zero or not wrong:
            self.trainer.save_checkpoint(stage.path("last.ckpt"))  # here
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


if __name__ == "__main__":
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp_spawn", max_epochs=-1)
    trainer.fit(Regression(), torch.utils.data.DataLoader(torch.ones(64, 4), batch_size=2))
