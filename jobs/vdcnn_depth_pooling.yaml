# The depth x pooling table of Conneau et al. (2017), on AG News, with the paper's length and SGD
# schedule. With `grace: 1`, no trial is stopped for trailing the others.
command: tune
data: [ag_news]
model: vdcnn
name: vdcnn_depth_pooling
space: {depth: [9, 17, 29], pooling: [conv, kmax, max]}
set: {recipe: paper, grace: 1}
