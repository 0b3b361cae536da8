# The small char-CNN of Zhang, Zhao and LeCun (2015) on AG News.
# `ag_news` is a folder with the authors' files if there is one, and else the copy on the hub.
command: train
data: [ag_news]
model: charcnn
name: ag_news_charcnn
set: {size: small, recipe: paper, epochs: 10, epoch_steps: 5000}
